"""The persistent Python interpreter behind `run_code`. It runs in the sandbox, on Python 3.6+.

Each line on the `requests` pipe makes it run the file `code`. It answers with the file `report`,
in JSON, and then the file `result`, which is empty or holds the error.

Under any name but `__main__` it only defines things, for a provider that wants `Notebook`.
"""

import ast
import binascii
import builtins
import contextlib
import functools
import importlib.machinery
import io
import json
import linecache
import os
import select
import signal
import site
import sys
import traceback
import types

MAX_VALUE_CHARACTERS = 2**18
MAX_OUTPUTS, MAX_OUTPUT_BYTES = 100, 16 * 2**20
REPR_METHODS = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
    "application/pdf": "_repr_pdf_",
}
BINARY_FORMS = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")

# Annotations are quoted where old Pythons could not evaluate them.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def note(text: str) -> None:
    with contextlib.suppress(Exception):
        print(f"[{text}]", file=sys.stderr)


def safe_repr(value: object) -> str:
    try:
        text = repr(value)
    except Exception as error:
        return f"<{type(value).__name__} whose repr raised {type(error).__name__}>"
    if len(text) <= MAX_VALUE_CHARACTERS:
        return text
    half = MAX_VALUE_CHARACTERS // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters omitted ...]\n{text[-half:]}"


def encoded(mime: str, data: object) -> bytes:
    if isinstance(data, (bytes, bytearray)):
        return bytes(data)
    if not isinstance(data, str):
        return json.dumps(data).encode()
    return binascii.a2b_base64(data) if mime in BINARY_FORMS else data.encode(errors="replace")


def rich_forms(value: "Any") -> "dict[str, bytes]":
    """By IPython's conventions. One form that fails does not cost the others."""
    forms: dict[str, bytes] = {}

    def ask(method: str, **arguments: None) -> "Any":
        # On the type, or a class would offer its instances' methods and a mock would offer all.
        if not hasattr(type(value), method):
            return None
        answer = getattr(value, method)(**arguments)
        return answer[0] if isinstance(answer, tuple) else answer  # The rest is metadata.

    for mime, method in [("", "_repr_mimebundle_"), *REPR_METHODS.items()]:
        try:
            if not mime:
                bundle = ask(method, include=None, exclude=None) or {}
                forms.update({str(key): encoded(key, data) for key, data in bundle.items()})
            elif mime not in forms and not (mime == "image/jpeg" and "image/png" in forms):
                data = ask(method)
                if data is not None:
                    forms[mime] = encoded(mime, data)
        except NotImplementedError:
            pass
        except Exception as error:
            note(f"{type(value).__name__}.{method} failed: {safe_repr(error)}")
    return forms


class Outputs:
    """What the code has shown since the last `take`."""

    def __init__(self) -> None:
        self.items: list[tuple[str, bytes]] = []
        self.left_out = 0
        self.closed_figure: Any = None

    def take(self) -> "list[tuple[str, str]]":
        if self.left_out:
            note(f"{self.left_out} outputs are left out, past the limit: save them as files")
        items, self.items, self.left_out = self.items, [], 0
        return [(mime, binascii.b2a_base64(data, newline=False).decode()) for mime, data in items]

    def add(self, mime: str, data: bytes) -> None:
        size = len(data) + sum(len(earlier) for _, earlier in self.items)
        if len(self.items) < MAX_OUTPUTS and size <= MAX_OUTPUT_BYTES:
            self.items.append((mime, data))
        else:
            self.left_out += 1

    def display(self, *values: object, **_: object) -> None:
        """Add each value to the result, as an image, a table or text."""
        for value in values:
            mimes = self.add_forms(value)
            has_text = type(value).__repr__ is not object.__repr__
            is_covered = any(mime.startswith(("image/", "text/plain")) for mime in mimes)
            if not mimes or (has_text and not is_covered):
                self.add("text/plain", encoded("text/plain", safe_repr(value)))

    def add_forms(self, value: object) -> "list[str]":
        """The MIME types that it has."""
        if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
            self.add_figure(value)
            return ["image/png"]
        forms = rich_forms(value)
        for mime, data in forms.items():
            self.add(mime, data)
        return list(forms)

    def add_figure(self, figure: "Any", *, once: bool = False) -> None:
        image = io.BytesIO()
        try:
            figure.savefig(image, format="png", bbox_inches="tight")
        except Exception as error:
            note(f"A figure could not be drawn: {safe_repr(error)}")
            return
        if not (once and ("image/png", image.getvalue()) in self.items):
            self.add("image/png", image.getvalue())

    def show_figures(self, *_: object, **__: object) -> None:
        """Add pyplot's open figures to the result, and close them."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not (pyplot and hasattr(pyplot, "get_fignums") and pyplot.get_fignums()):
            return
        self.closed_figure = pyplot.gcf()
        try:
            for number in pyplot.get_fignums():
                figure = pyplot.figure(number)
                if len(figure.get_children()) > 1:  # More than its background.
                    self.add_figure(figure, once=True)
        finally:
            pyplot.close("all")

    def adapt_pyplot(self, pyplot: "Any") -> None:
        """No backend of ours is set, as the user's child processes would inherit its name."""
        save_open_figure = pyplot.savefig

        @functools.wraps(pyplot.show)
        def show(*_: object, **__: object) -> None:
            self.show_figures()

        @functools.wraps(save_open_figure)
        def savefig(*arguments: object, **keywords: object) -> object:
            # It was we who closed the figure, and a blank image is never what was meant.
            if self.closed_figure and not pyplot.get_fignums():
                return self.closed_figure.savefig(*arguments, **keywords)
            return save_open_figure(*arguments, **keywords)

        pyplot.show, pyplot.savefig = show, savefig

    def adapt_ipython(self, module: "Any") -> None:
        module.display = self.display


def stamp(path: str) -> "tuple[int, int] | None":
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Imports:
    """A finder that sees newly installed packages, and knows which loaded modules are stale."""

    def __init__(self, adapters: "dict[str, Callable[[Any], None]]") -> None:
        self.adapters = adapters
        self.sources: dict[str, tuple[str, object]] = {}
        self.site_folders = list(getattr(site, "getsitepackages", list)())
        if site.ENABLE_USER_SITE:
            self.site_folders.append(site.getusersitepackages())
        self.site_stamps = {folder: stamp(folder) for folder in self.site_folders}
        for name in adapters.keys() & sys.modules.keys():
            adapters[name](sys.modules[name])

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        find = functools.partial(importlib.machinery.PathFinder.find_spec, name, path, target)
        spec = find() or (find() if self.add_new_packages() else None)
        if spec and spec.origin and spec.has_location:
            self.sources[name] = (spec.origin, stamp(spec.origin))
            self.drop_doubtful_bytecode(spec.origin, spec.cached)
            if name in self.adapters:
                self.adapt_after_loading(spec.loader, self.adapters[name])
        return spec

    def add_new_packages(self) -> bool:
        """Python looks for the user's site folder, and for .pth files, only when it starts."""
        changed = [each for each in self.site_folders if stamp(each) != self.site_stamps[each]]
        for folder in changed:
            self.site_stamps[folder] = stamp(folder)
            if folder not in sys.path:
                others = [sys.path.index(each) for each in self.site_folders if each in sys.path]
                sys.path.insert(min(others, default=len(sys.path)), folder)
            site.addsitedir(folder)
            sys.path_importer_cache.pop(folder, None)
        return bool(changed)

    def stale(self) -> "list[str]":
        return sorted(
            name
            for name, (path, loaded) in list(self.sources.items())
            if name in sys.modules and stamp(path) not in (loaded, None)
        )

    @staticmethod
    def drop_doubtful_bytecode(source: str, cached: "str | None") -> None:
        """Bytecode is checked by size and whole seconds, and so misses a quick edit."""
        with contextlib.suppress(OSError):
            if cached and cached != source:
                edited = divmod(os.stat(source).st_mtime_ns, 10**9)
                compiled = divmod(os.stat(cached).st_mtime_ns, 10**9)
                if edited[0] == compiled[0] and edited[1] >= compiled[1] > 0:
                    os.remove(cached)

    @staticmethod
    def adapt_after_loading(loader: "Any", adapt: "Callable[[Any], None]") -> None:
        load = loader.exec_module

        def exec_module(module: types.ModuleType) -> None:
            load(module)
            adapt(module)

        if isinstance(loader, importlib.machinery.SourceFileLoader):  # One for each module.
            vars(loader)["exec_module"] = exec_module


class Notebook:
    """Runs one piece of code after another in `namespace`. Make one for each process."""

    def __init__(self, namespace: "dict[str, Any]") -> None:
        self.namespace = namespace
        self.count = 0
        self.outputs = outputs = Outputs()
        self.imports = Imports(
            {"matplotlib.pyplot": outputs.adapt_pyplot, "IPython.display": outputs.adapt_ipython}
        )
        finders: list[Any] = sys.meta_path
        finders.insert(finders.index(importlib.machinery.PathFinder), self.imports)
        vars(builtins)["display"] = outputs.display

    def run(self, source: str) -> "dict[str, Any]":
        """The `error` (empty if none), `value`, `outputs` in base64, and `stale_modules`."""
        self.count += 1
        value, error = None, ""
        try:
            try:
                value = self.evaluate(source, f"<code {self.count}>")
            finally:
                self.outputs.show_figures()
        except SystemExit as ending:
            error = "" if ending.code in (None, 0) else f"SystemExit: {ending.code}"
        except BaseException as failure:
            error = self.describe(failure)
        return {
            "error": error,
            "value": value,
            "outputs": self.outputs.take(),
            "stale_modules": self.imports.stale(),
        }

    def evaluate(self, source: str, name: str) -> "str | None":
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        self.imports.add_new_packages()
        importlib.invalidate_caches()
        tree: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST)
        last = None
        if tree.body and isinstance(tree.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
            last = compile(ast.Expression(tree.body.pop().value), name, "eval")
        exec(compile(tree, name, "exec"), self.namespace)
        value = eval(last, self.namespace) if last else None
        if value is None:
            return None
        self.outputs.add_forms(value)
        return safe_repr(value)

    @staticmethod
    def describe(error: BaseException) -> str:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        return "".join(traceback.format_exception(type(error), error, frames))


class LastingFile(io.FileIO):
    """A wrapper that the user's code drops closes what it wraps, and would silence later code."""

    def close(self) -> None:
        pass


class Kernel:
    """Serves the requests in `folder`, and repairs between them what code may have broken."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.pid = os.getpid()
        self.home = self.cwd = os.getcwd()
        self.spare_descriptors = {1: os.dup(1), 2: os.dup(2)}
        self.renew_streams(always=True)
        # Our own module must stay alive, while pickle and the like find the user's as __main__.
        sys.modules["_sandplug_kernel"] = sys.modules["__main__"]
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        sys.path[0], sys.argv = "", [""]
        self.notebook = Notebook(vars(module))
        os.system = self.interruptible(os.system)

    def serve(self) -> None:
        signal.signal(signal.SIGINT, lambda *_: None)
        requests = os.open(self.folder + "/requests", os.O_RDWR)
        os.remove(self.folder + "/starting")
        while not self.is_replaced():
            if select.select([requests], [], [], 5)[0]:
                os.read(requests, 4096)
                self.answer()
        os._exit(0)

    def is_replaced(self) -> bool:
        """Our folder was deleted, and another kernel has a new one."""
        try:
            with open(self.folder + "/pid") as file:
                return file.read().strip() != str(self.pid)
        except OSError:
            return False

    def answer(self) -> None:
        with open(self.folder + "/code", encoding="utf-8", errors="surrogateescape") as file:
            source = file.read()
        for path in (self.cwd, self.home):  # By name: the folder may have been made anew.
            with contextlib.suppress(OSError):
                os.chdir(path)
                break
        report = self.run(source)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != self.pid:  # The code forked, and the child came this far.
            os._exit(0)
        self.renew_streams()
        with contextlib.suppress(OSError):
            self.cwd = os.getcwd()
        with open(self.folder + "/result.new", "w", encoding="utf-8", errors="replace") as file:
            file.write(report.pop("error"))
        with open(self.folder + "/report", "w") as file:
            file.write(json.dumps(report))
        os.rename(self.folder + "/result.new", self.folder + "/result")

    def run(self, source: str) -> "dict[str, Any]":
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                return self.notebook.run(source)
            finally:
                signal.signal(signal.SIGINT, lambda *_: None)
        except KeyboardInterrupt:  # It came just before or after the user's code.
            return {"error": "KeyboardInterrupt"}

    def renew_streams(self, *, always: bool = False) -> None:
        for number, name, errors in ((1, "stdout", "strict"), (2, "stderr", "backslashreplace")):
            try:
                os.fstat(number)
            except OSError:
                os.dup2(self.spare_descriptors[number], number)
            try:
                getattr(sys, name).write("")
                is_usable = not getattr(getattr(sys, name), "closed", False)
            except Exception:
                is_usable = False
            if always or not is_usable:
                raw = LastingFile(number, "w", closefd=False)
                stream = io.TextIOWrapper(raw, "utf-8", errors, write_through=True)
                setattr(sys, name, stream)
                setattr(sys, f"__{name}__", stream)

    def interruptible(self, system: "Any") -> "Any":
        """C's system() ignores SIGINT while it waits, so the next line would run."""

        @functools.wraps(system)
        def wrapper(command: object) -> object:
            status = system(command)
            if os.path.exists(self.folder + "/interrupted"):
                raise KeyboardInterrupt
            return status

        return wrapper


if __name__ == "__main__":
    Kernel(sys.argv[1]).serve()
