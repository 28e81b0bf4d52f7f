import runpy,sys
for b,g in (("1x150x600",13),("2x150x100",32)):
    sys.argv=["x","7b","--ranks","8","--layers","2","--batch",b,f"algorithm.group_size={g}"]
    try: runpy.run_module("benchmarks.trace",run_name="__main__")
    except SystemExit: pass
import scratch
