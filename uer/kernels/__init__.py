"""The operations that the model is built from, each a plain version with its fast ones beside it.

Device tests, filler rows and the choice of kernel live here, so that `uer.nn` has none.
`switches.py` lists the fast paths, and turns them off.
"""
