"""The one list of PyTorch's random draws, views and reshapes, by the last word of the call."""


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Draws

IN_PLACE_DRAWS = _names("bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_")
NOISE = IN_PLACE_DRAWS | _names("bernoulli binomial choice multinomial normal poisson uniform")
"""Draws that no gradient passes through. So is each name that begins with `rand`."""
DISCRETE_SAMPLES = _names("bernoulli multinomial sample")
RANDOM_LAYERS = _names(
    "alpha_dropout dropout dropout1d dropout2d dropout3d feature_alpha_dropout gumbel_softmax rrelu rsample"
)
"""Draws that a gradient passes through."""


def is_noise(name: str) -> bool:
    """Whether a call of this name gives random numbers that carry no graph."""
    return name in NOISE or name.startswith("rand")


def is_draw(name: str) -> bool:
    """Whether a call of this name may give another result each time."""
    return is_noise(name) or name in RANDOM_LAYERS or name.startswith(("sample", "dropout", "gumbel", "uniform"))


# Views: the result shares, or may share, memory with the tensor

SPLITS = _names("chunk dsplit hsplit split split_with_sizes tensor_split unbind vsplit")
PARTIAL_VIEWS = SPLITS | _names("diagonal narrow select")
WHOLE_VIEWS = _names(
    """
    adjoint as_strided bfloat16 broadcast_to conj contiguous cpu cuda detach double expand expand_as flatten float half
    long moveaxis movedim numpy permute ravel reshape reshape_as squeeze swapaxes swapdims t to transpose type type_as
    unflatten unfold unsqueeze view view_as view_as_complex view_as_real
    """
)
WRAPPERS = _names("FloatTensor Tensor Variable as_tensor asarray from_numpy")
VIEW_ATTRIBUTES = _names("H T data imag mH mT real")

IN_PLACE_RESHAPES = _names("squeeze_ swapaxes_ swapdims_ t_ transpose_ unsqueeze_")
"""These change one tensor's shape and no value, so no other view sees them."""


# Writes

# Where PyTorch takes `inplace` by position.
FLAG_POSITIONS = {
    name: position
    for position, names in enumerate(
        [
            "Hardsigmoid Hardswish Mish ReLU ReLU6 SELU SiLU",
            "AlphaDropout CELU Dropout Dropout1d Dropout2d Dropout3d ELU FeatureAlphaDropout LeakyReLU "
            "hardsigmoid hardswish mish relu relu6 selu silu",
            "Hardtanh RReLU Threshold celu elu leaky_relu",
            "alpha_dropout dropout dropout1d dropout2d dropout3d feature_alpha_dropout hardtanh threshold",
            "rrelu",
        ]
    )
    for name in names.split()
}
