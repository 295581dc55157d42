"""The `fusewire` command. What needs PyTorch is imported late, since that takes seconds."""

import argparse
import ast
import importlib.util
import os
import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fusewire
from fusewire import _core
from fusewire._report.text import counted, plain, size_text
from fusewire._support.files import can_write, is_same_file, write_whole

if TYPE_CHECKING:
    from fusewire._report.explain import Report

GPUS = _core.Target.card_names()
VECTOR_BYTES = {"avx512": 64, "avx2": 32, "simd128": 16}
THREADS_OF_NAMED_CPUS = 8
MOST_BYTES_TO_READ = (256 << 20) + 4  # Enough for the reader to see that a text is too long.


def file_of_module(name: str) -> str | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        raise _core.Error(f"there is no module named {name!r}")
    return spec.origin


def explain(args: argparse.Namespace) -> int:
    script = Path(args.script).absolute()
    # The script may change the folder, and should not run in vain.
    page, dot = (path and Path(path).absolute() for path in (args.output, args.dot))
    if not args.is_module:
        script.open("rb").close()
    for path in filter(None, (page, dot)):
        if not can_write(path) or is_same_file(path, script):
            raise _core.Error(f"cannot write the report to {path}")
    if dot and is_same_file(page, dot):
        raise _core.Error(f"the page and --dot would both be written to {dot}")
    # PyTorch is imported before the script's folder can shadow one of its modules.
    recording = fusewire.explain(measure=args.measure)
    sys.argv = [args.script, *args.arguments]
    sys.path.insert(0, os.getcwd() if args.is_module else str(script.resolve().parent))
    if args.is_module and (source := file_of_module(args.script)):
        for path in filter(None, (page, dot)):
            if is_same_file(path, source):
                raise _core.Error(f"cannot write the report to {path}")
    with recording as report:
        try:
            if args.is_module:
                runpy.run_module(args.script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(str(script), run_name="__main__")
        except SystemExit:
            raise
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            return 1
        finally:
            save(report, page, dot)
    return 0


def save(report: "Report", page: Path, dot: Path | None) -> None:
    graphs = len(report.to_dict()["graphs"])
    if graphs == 0:
        print('fusewire: no graph was compiled with backend="fusewire"', file=sys.stderr)
        return
    report.save_html(page)
    if dot:
        report.save_dot(dot)
    print(report.summary(), file=sys.stderr)
    print(plain(f"fusewire: {counted(graphs, 'graph')} in {page}"), file=sys.stderr)


def option(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"{text!r} is not like fusion=False") from None


def check(text: bytes, inputs: str, options: dict[str, Any]) -> str:
    import torch

    from fusewire._runtime import disk_cache, host

    services = host.Services()
    has_gpu = torch.cuda.is_available()
    try:
        values = torch.load(inputs, weights_only=True)
    except Exception as error:  # torch.load raises errors of many types.
        raise _core.Error(f"cannot load {inputs}: {str(error).splitlines()[0]}") from None
    if not isinstance(values, list):
        raise _core.Error(f"{inputs} holds no list of inputs")
    with disk_cache.in_use():
        compilation = _core.compile_text(
            text,
            _core.Options.parse("default", {**options, "check_kernels": True}),
            services.cpu_platform(torch.get_num_threads()),
            services.gpu_platform(torch.cuda.current_device()) if has_gpu else None,
        )
        _core.BoundGraph(compilation, services, services.host_functions(), [])(values)
    return "Every kernel agrees with the interpreter.\n"


def compile_file(args: argparse.Namespace) -> int:
    with open(args.file, "rb") as file:
        text = file.read(MOST_BYTES_TO_READ)
    if not text.strip():
        raise _core.Error(f"{args.file}: the file is empty")
    for given in filter(None, (args.file, args.check)):
        if args.output and is_same_file(args.output, given):
            raise _core.Error(f"-o {args.output} would overwrite the input {given}")
    options = dict(args.option)
    parsed = _core.Options.parse("default", options)
    cpu = _core.Target.cpu(THREADS_OF_NAMED_CPUS, VECTOR_BYTES[args.cpu])
    try:
        if args.check:
            made = check(text, args.check, options)
        else:
            made = _core.stage_of_text(
                text, args.stage, cpu, _core.Target.card(args.target), parsed
            )
    except _core.Error as error:
        raise _core.Error(f"{args.file}: {error}") from None
    if args.output:
        write_whole(args.output, made)
    else:
        sys.stdout.write(made)
    return 0


def cache(args: argparse.Namespace) -> int:
    from fusewire._runtime import disk_cache

    with disk_cache.in_use():
        if args.action == "clear":
            _core.clear_cache()
        folder, limit, namespaces = _core.cache_contents()
    print(plain(f"folder: {os.fsdecode(folder) or 'none; set FUSEWIRE_CACHE_DIR'}"))
    for name, entries, size in namespaces:
        print(f"  {name:9} {counted(entries, 'file'):>12} {size_text(size):>9}")
    print(f"in all {size_text(sum(size for *_, size in namespaces))}, of at most {limit >> 20} MiB")
    if args.action == "clear" and any(entries for _, entries, _ in namespaces):
        raise _core.Error("some files remain: the folder is read-only, or is being written to")
    return 0


def doctor(_args: argparse.Namespace) -> int:
    from fusewire._cli.doctor import examine

    return examine()


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="fusewire", description="Tools of the Fusewire compiler.")
    commands = top.add_subparsers(required=True, metavar="command")

    one = commands.add_parser("explain", help="run a script, and write the page of its graphs")
    one.add_argument("-o", "--output", default="fusewire.html", help="default: %(default)s")
    one.add_argument("--dot", metavar="FILE", help="also write the graphs for Graphviz")
    one.add_argument("--measure", action="store_true", help="time each launch")
    one.add_argument(
        "-m", dest="is_module", action="store_true", help="the script is a module's name"
    )
    one.add_argument("script")
    one.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    one.set_defaults(run=explain)

    one = commands.add_parser("compile", help="schedule text IR and generate its code, with no GPU")
    one.add_argument("file")
    one.add_argument("--stage", default="source", help="a stage or a pass; default: %(default)s")
    one.add_argument("--target", choices=GPUS, default="h100", help="default: %(default)s")
    one.add_argument("--cpu", choices=VECTOR_BYTES, default="avx512", help="default: %(default)s")
    one.add_argument("--option", type=option, action="append", default=[], metavar="NAME=VALUE")
    one.add_argument("--check", metavar="INPUTS", help="run it here, against the interpreter")
    one.add_argument("-o", "--output", help="default: standard output")
    one.set_defaults(run=compile_file)

    one = commands.add_parser("cache", help="show or clear what is kept on disk")
    one.add_argument("action", choices=["show", "clear"], nargs="?", default="show")
    one.set_defaults(run=cache)

    one = commands.add_parser("doctor", help="say what was found, what is missing and what to do")
    one.set_defaults(run=doctor)
    return top


def main(arguments: list[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    try:
        return args.run(args)
    except (_core.Error, _core.InternalError, OSError) as error:
        cause = (
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        print("fusewire:", *map(plain, cause.splitlines()), file=sys.stderr)
        return 1
