"""What rknn-toolkit2 and the boards' runtimes say, by stage. Errors of toolkit 1.x are mostly Acuity's."""

from rkpatch_rknn.diagnoses.compiling import COMPILING, FAULTY_RULE
from rkpatch_rknn.diagnoses.connecting import CONNECTING
from rkpatch_rknn.diagnoses.feeding import FEEDING
from rkpatch_rknn.diagnoses.harmless import HARMLESS_IN_CONVERSION, HARMLESS_ON_THE_BOARD
from rkpatch_rknn.diagnoses.installing import INSTALLING
from rkpatch_rknn.diagnoses.loading import LOADING
from rkpatch_rknn.diagnoses.running import RETURN_CODES, RUNNING
from rkpatch_rknn.diagnoses.scripting import SCRIPTING

__all__ = ["CONVERSION", "FAULTY_RULE", "ON_THE_BOARD"]

# Of the vague diagnoses that match a log, only the first counts. A return code says least, so those come last.
CONVERSION = [*INSTALLING, *SCRIPTING, *LOADING, *COMPILING, *HARMLESS_IN_CONVERSION]
ON_THE_BOARD = [*RUNNING, *FEEDING, *CONNECTING, *RETURN_CODES, *HARMLESS_ON_THE_BOARD]
