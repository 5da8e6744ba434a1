from ._captioner import Captioner as Captioner
from ._captioner import load as load
from ._settings import Decoding as Decoding
from ._settings import Settings as Settings
from ._training import train as train
