from ._arrays.lazy import LazyFeature as LazyFeature
from ._errors import DamagedStoreError as DamagedStoreError
from ._errors import DiskFullError as DiskFullError
from ._errors import EmbedstoreError as EmbedstoreError
from ._errors import IncompleteFeatureError as IncompleteFeatureError
from ._errors import InputError as InputError
from ._errors import StoreBusyError as StoreBusyError
from ._errors import UnknownFeatureError as UnknownFeatureError
from .encoders._registry import register_encoder as register_encoder
from .job._commands import embed as embed
from .job._encoding import encode as encode
from .pca._estimator import IncrementalPCA as IncrementalPCA
from .pca._reduction import reduce as reduce
from .scoring._comparison import SystemComparison as SystemComparison
from .scoring._comparison import compare_systems as compare_systems
from .scoring._files import score as score
from .similarity._duplicates import duplicates as duplicates
from .similarity._search import search as search
from .store._batches import Batches as Batches
from .store._copying import copy as copy
from .store._inspection import verify as verify
from .store._repairing import repair as repair
from .store._store import Store as Store
from .store._store import create as create
from .store._store import open as open
from .table._inputs import read_table as read_table

__version__: str
