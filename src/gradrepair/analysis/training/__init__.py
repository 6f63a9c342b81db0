"""What the source says about training on every path: which gradients arise, and who reads them.

`frames` follows calls, `names` gives each object one name in all of them, and `witnessed` says what a run showed of
those names. `outline` puts the `operations` on gradients in order. `sources`, `optimizers` and `effects` say what a
loss may reach, what an optimizer may hold, and what a call may do besides returning its result.
"""
