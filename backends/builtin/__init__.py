'''The descriptions of the built-in backends. The registry finds the files here by itself.

To add a backend, write one file in this folder:

    from poolfuzz.backends.backend import Backend
    from poolfuzz.backends.traits import Tracker

    PRELUDE = """
    import acme

    def compiled(f):
        return acme.compile(f)
    """
    ACME = Backend(
        name="acme",
        prelude=PRELUDE,
        packages=("acme", "torch"),
        stack="acme",
        tracker=Tracker("acme-org/acme"),
        builds_on=("torch",),
        compiles=True,
    )
    BACKENDS = [ACME]

Then give `../stacks.toml` the table that `stack` names, from which `poolfuzz setup` installs it:

    [acme]
    pins = ["acme==1.0", "torch==2.16.0", "numpy==2.4.6"]

The registry reads three names from each file, and each is optional:

    BACKENDS    The backends that users can name.
    FRONT_ENDS  Stages that backends build on, such as an exporter. They are never searched, and
                only run a backend's failing case to tell whose fault it is.
    POSITION    A number that sorts the file's backends in lists. Files without one come last.

The file must not import its framework, which only the prelude does. A long prelude can be a file
in `../preludes/` instead of a string. `on_openvino.py` is a model for a runtime that takes an
exported program, and `on_flax.py` for a library on JAX.
'''
