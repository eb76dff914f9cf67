"""The views of the warehouse. Programs rely on them, so columns are only ever added."""

from gpuledger.models.discovery import declared_in
from gpuledger.models.schema import Table
from gpuledger.models.views.samples import SAMPLES

# Each has a model of its name in marts/, and is stored in the warehouse file itself.
MARTS: tuple[Table, ...] = declared_in(__name__, "MARTS")
VIEWS = (*MARTS, SAMPLES)
