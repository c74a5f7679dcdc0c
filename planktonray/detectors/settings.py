"""The kinds of detector, and what the user can choose about a bank. Importing this does not import NumPy."""

from dataclasses import dataclass

from planktonray import defaults
from planktonray.errors import require


@dataclass(frozen=True)
class Kind:
    """What the rest of the program must know of a detector."""

    detector: str  # a module in `kinds`, or "module:object", that meets `interface.Detector`
    parameters: tuple[str, ...] = ()  # the settings, of those that a sweep varies, that it heeds
    fewest_classes: int = 1
    fuses: bool = False  # several feature sets
    fixed_scale: bool = False  # a class's scores do not depend on the other classes
    uses_sizes: bool = True  # in its bank
    score_name: str = "class_score"


def _paper(name: str) -> Kind:
    return Kind(f"one_class:{name}", ("contamination", "components"), fixed_scale=True, uses_sizes=False)


KINDS = {
    "ridge": Kind("ridge"),
    "mahalanobis": Kind("mahalanobis"),
    "linear-svm": Kind("linear_svm", fewest_classes=2, fuses=True, score_name="posterior"),
    "ocsvm": _paper("SVM"),
    "lof": _paper("LOF"),
    "iforest": _paper("FOREST"),
    "robust-covariance": _paper("COVARIANCE"),
}
SWEPT_DETECTORS = tuple(name for name, kind in KINDS.items() if kind.parameters)


@dataclass(frozen=True)
class Settings:
    detector: str = "ridge"
    contamination: float = defaults.CONTAMINATION  # for the paper's detectors
    components: int = defaults.COMPONENTS  # of their PCA; 0 for none
    accept: float = defaults.ACCEPT  # share of known images that the monitoring thresholds accept
    balanced: bool = False  # use the paper's balanced threshold instead
    max_per_class: int = defaults.MAX_PER_CLASS  # training images
    seed: int = defaults.SEED

    @property
    def kind(self) -> Kind:
        return KINDS[self.detector]

    def heeded(self, parameter: str) -> float | None:
        """Its value, if the detector uses it."""
        return getattr(self, parameter) if parameter in self.kind.parameters else None

    def __post_init__(self) -> None:
        checks = {
            f"The detector must be one of {', '.join(KINDS)}.": self.detector in KINDS,
            "Contamination must be above 0 and at most 0.5.": 0 < self.contamination <= 0.5,
            "Components must be 0 (no PCA) or more.": self.components >= 0,
            "The accepted share must lie between 0 and 1, such as 0.95.": 0 < self.accept < 1,
            "A class needs room for 5 images or more.": self.max_per_class >= 5,
            "The seed must lie between 0 and 2^32.": 0 <= self.seed < 2**32,
        }
        require(checks)
