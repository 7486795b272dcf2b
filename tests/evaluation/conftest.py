import os
import tempfile

from tests.evaluation.trials import QUIET

# The frameworks read these when they are imported.
os.environ |= {
    **QUIET,
    "HF_HUB_OFFLINE": "1",
    "MSWEA_SILENT_STARTUP": "1",
    "MSWEA_GLOBAL_CONFIG_DIR": os.path.join(tempfile.gettempdir(), "sandplug-tests-mini"),
}
