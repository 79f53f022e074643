"""A pytest plugin that tests another build of the extension: `-p tests.cpu.other_build --extension PATH`."""

import ctypes
import importlib.util
import sys

NATIVE = "cudnngraph.backends.cpu._native"

# Only the cpu back end is tested, and under AddressSanitizer cuDNN cannot find its own parts and aborts.
sys.modules["cuda"] = None


def pytest_addoption(parser):
    parser.addoption("--extension", required=True, help="the build to load in place of the installed one")
    parser.addoption("--poison", action="store_true", help="show AddressSanitizer where each operand ends")


def pytest_configure(config):
    load(config.getoption("--extension"))
    if config.getoption("--poison"):
        poison_between_operands()


def load(path):
    """Call it before anything uses the cpu back end."""
    spec = importlib.util.spec_from_file_location(NATIVE, path)
    sys.modules[NATIVE] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert importlib.import_module("cudnngraph.backends.cpu.backend")._native is module
    return module


def poison_between_operands():
    """Operands share allocations, so while a task runs, all but its own parts of them are made out of bounds."""
    from cudnngraph.backends.cpu import CpuBackend

    process, compile_together = ctypes.CDLL(None), CpuBackend.compile
    poison, unpoison = process["__asan_poison_memory_region"], process["__asan_unpoison_memory_region"]
    poison.argtypes = unpoison.argtypes = (ctypes.c_void_p, ctypes.c_size_t)

    def run_fenced(task, segment):
        parts = [*task.memory.values(), task.scratch, task.workspace]
        allocations = {(block.ctypes.data, block.nbytes) for block in (part.owner[1].base for part in parts)}
        for allocation in allocations:
            poison(*allocation)
        for part in parts:
            unpoison(part.address, part.nbytes)
        segment()
        for allocation in allocations:
            unpoison(*allocation)

    def compile_apart(backend, tasks):
        segments = [(task, compile_together(backend, [task])) for task in tasks]
        return lambda: [run_fenced(*each) for each in segments]

    CpuBackend.compile = compile_apart
