from opweld.pytorch.module import Entry as Entry
from opweld.pytorch.module import _Builds as _Builds
