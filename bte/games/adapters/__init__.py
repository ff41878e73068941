"""Other people's environments as games. `loading.py` turns a `module:function` into one."""
