"""What the user can choose about a bank."""

from dataclasses import dataclass

from planktonray.errors import require

PAPER_DETECTORS = ("ocsvm", "lof", "iforest", "robust-covariance")
DETECTORS = ("ridge", "mahalanobis", "linear-svm", *PAPER_DETECTORS)


@dataclass(frozen=True)
class Settings:
    detector: str = "ridge"
    contamination: float = 0.075  # for the paper's detectors
    components: int = 50  # of their PCA; 0 for none
    accept: float = 0.95  # share of known images that the monitoring thresholds accept
    balanced: bool = False  # use the paper's balanced threshold instead
    max_per_class: int = 1000  # training images
    seed: int = 0

    @property
    def fewest_classes(self) -> int:
        return 2 if self.detector == "linear-svm" else 1

    def __post_init__(self) -> None:
        checks = {
            f"The detector must be one of {', '.join(DETECTORS)}.": self.detector in DETECTORS,
            "Contamination must be above 0 and at most 0.5.": 0 < self.contamination <= 0.5,
            "Components must be 0 (no PCA) or more.": self.components >= 0,
            "The accepted share must lie between 0 and 1, such as 0.95.": 0 < self.accept < 1,
            "A class needs room for 5 images or more.": self.max_per_class >= 5,
            "The seed must lie between 0 and 2^32.": 0 <= self.seed < 2**32,
        }
        require(checks)
