"""What users touch: `compile` and its model, `jit`, the two backends and `InferenceSession`.

Compiler phases are imported only when there is something to compile.
"""

from tenfuse.api import after_fork as after_fork
