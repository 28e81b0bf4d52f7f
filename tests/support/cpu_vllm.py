"""Makes the official vLLM run on an x86 CPU in this interpreter's environment: cpu_vllm.py CACHE_FOLDER.

vLLM publishes no CPU wheel. This installs the CUDA wheel's Python code without its GPU libraries, and compiles the
AVX2 kernels from the source release, once. Upstream does not support this, and it is for tests only.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

VLLM = "vllm==0.32.0"
TORCHVISION = "torchvision==0.28.0"
CONSTRAINTS = Path(__file__).resolve().parents[2] / "constraints.txt"
SITE = Path(sysconfig.get_path("purelib"))


def pip(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], **{"check": True} | options)


def substitute(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    if count != 1:
        raise SystemExit(f"{path} is not as expected of {VLLM}")
    path.write_text(text)


def fetch_source(source):
    """pip runs an sdist's setup.py to download it. That fails without CUDA, but leaves the unpacked files."""
    scratch = source.with_name("download")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    flags = ["--no-deps", "--no-binary=vllm", "--no-build-isolation", "--no-clean", f"--dest={scratch}"]
    attempt = pip("download", *flags, VLLM, env=os.environ | {"TMPDIR": str(scratch)}, check=False, capture_output=True)
    tree = next(scratch.glob("pip-download-*/vllm_*"), None)
    if tree is None:
        raise SystemExit(attempt.stderr.decode())
    # Without the oneDNN operators, whose library would have to be fetched, vLLM uses torch's.
    substitute(
        tree / "csrc/cpu/torch_bindings.cpp", r"#if [^#]*?\n(?=  // Helper function to release oneDNN)", "#if 0\n"
    )
    tree.rename(source)


def compile_kernels(source, library):
    work = library.with_name("objects")
    work.mkdir(exist_ok=True)
    subprocess.run([sys.executable, "generate_cpu_attn_dispatch.py"], cwd=source / "csrc/cpu", check=True)
    listing = (source / "cmake/cpu_extension.cmake").read_text().partition("set(VLLM_EXT_SRC_AVX2")[2].partition(")")[0]
    files = [source / name for name in listing.split('"')[1::2] if "dnnl" not in name]

    torch = SITE / "torch"
    includes = [
        source / "csrc",
        torch / "include",
        torch / "include/torch/csrc/api/include",
        sysconfig.get_path("include"),
    ]
    macros = ["NDEBUG", "VLLM_CPU_EXTENSION", "VLLM_NUMA_DISABLED", "Py_LIMITED_API=3", "TORCH_EXTENSION_NAME=_C"]
    compiler = ["g++", "-std=gnu++20", "-O2", "-w", "-fPIC", "-fopenmp", "-mavx2", "-mf16c"]
    compiler += [f"-I{path}" for path in includes] + [f"-D{macro}" for macro in macros]
    header = work / "common.h"  # precompiled, since torch's headers take most of each file's time
    header.write_text("".join(f"#include <{name}>\n" for name in ("torch/all.h", "torch/library.h", "immintrin.h")))
    subprocess.run([*compiler, "-x", "c++-header", header], check=True)

    def build(file):
        subprocess.run([*compiler, "-include", header, "-c", file, "-o", work / f"{file.stem}.o"], check=True)
        return work / f"{file.stem}.o"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(build, sorted(files, key=lambda file: "attn" not in file.stem)))  # the slowest first
    links = [f"-L{torch / 'lib'}", "-ltorch", "-ltorch_cpu", "-lc10"]
    subprocess.run(["g++", "-shared", "-s", "-fopenmp", *objects, *links, "-o", work / library.name], check=True)
    (work / library.name).rename(library)
    shutil.rmtree(work)


def main(cache):
    source, library = cache / "source", cache / "kernels.so"
    if not source.is_dir():
        fetch_source(source)
    pip("install", "-c", CONSTRAINTS, "numba==0.65.0", "-r", source / "requirements/common.txt")
    pip("uninstall", "--yes", "triton")
    pip("install", "--no-deps", "--force-reinstall", VLLM, TORCHVISION)
    # vLLM needs only torchvision's transforms. Its compiled operators do not load beside a CPU build of torch.
    for module in ("_autograd_registrations.py", "_meta_registrations.py"):
        (SITE / "torchvision" / module).write_text("")
    if not library.is_file():
        compile_kernels(source, library)
    for variant in ("", "_AVX2", "_AVX512"):
        shutil.copyfile(library, SITE / "vllm" / f"_C{variant}.abi3.so")

    # The stand-in for Triton's slot mapping takes its arguments in an older order than it is called with.
    fallback = SITE / "vllm/utils/cpu_triton_utils.py"
    stale = r"( +block_size: int,\n)( +slot_mapping: .*\n) +KV_CACHE_BLOCK_SIZE: .*\n +BLOCKS_PER_KV_BLOCK: .*\n"
    substitute(fallback, stale, r"\2\1")
    substitute(fallback, r" +if BLOCKS_PER_KV_BLOCK != 1:\n +assert .*\n", "")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
