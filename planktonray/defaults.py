"""Each default, named once for the command line, the API and the settings classes."""

WAIT_SECONDS = 60.0  # for an autoscaler to bring a node that fits
FEATURES = "compact"
SKIP_FOLDERS = ("skip", "beads", "bad")
SEED = 0

ACCEPT = 0.95
MAX_PER_CLASS = 1000
CONTAMINATION = 0.075
COMPONENTS = 50
FOLDS = 24
SWEPT_CONTAMINATIONS = (0.01, 0.05, 0.075, 0.1, 0.15)
SWEPT_COMPONENTS = (10, 20, 50, 100, 200, 0)

TUNE_MINUTES = 25.0
TUNE_MAX_PER_CLASS = 20_000

AUDIT_SIZE = 500
LOOK_ALIKES = 20
TOP_CLASSES = 3
GRACE_HOURS = 24.0
DEMO_FOLDER = "planktonray-demo"
REPORT = "report.html"

EPISODES_A_YEAR = 2.0
GROUPS, SPLIT_INTO, LABELS_PER_GROUP = 300, 4, 40
PORT = 8642
CONNECTIONS = 4  # to a web server, over the whole cluster
