site_name: Curricle
site_dir: build/site
strict: true
hooks: [manual/site.py]
# Its highlighter would be fetched from another host.
theme: {name: mkdocs, highlightjs: false, color_mode: auto, navigation_depth: 3}
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Start:
      - index.md
      - tutorial.md
      - concepts.md
      - verl-and-trl.md
      - papers.md
  - Write a study:
      - sweeps.md
      - data.md
      - files.md
      - prompts.md
      - tasks.md
      - gui.md
      - models.md
      - training.md
      - rewards.md
      - plugins.md
      - notebooks.md
  - Run it:
      - running.md
      - gpus.md
      - cluster.md
      - changing.md
  - Read it:
      - results.md
      - report.md
      - figures.md
      - mlflow.md
      - statistics.md
  - Evidence:
      - verification.md
      - control.md
      - study.md
      - performance.md
  - Reference:
      - settings.md
      - commands.md
      - api.md
      - folder.md
      - development.md
