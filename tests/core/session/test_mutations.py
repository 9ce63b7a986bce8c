"""Damaged models give results or opdock's own errors, and nothing else."""

from pathlib import Path

MUTANTS = 400


def test_a_damaged_model_never_crashes_hangs_or_leaks_an_exception(isolated, provider):
    code = """
        import runpy, sys
        del sys.argv[0]
        cap_memory(2 << 30)
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    printed = isolated(code, Path(__file__).with_name("mutations.py"), provider, 0, MUTANTS)
    results, errors = map(int, printed.split()[-2:])
    assert results + errors == MUTANTS
    assert min(results, errors) > MUTANTS // 10
