"""Who else may see a write: through a view, a second name, a container, an attribute, a hook or a caller.

The answers hold for every path in the project's source. An operation that is not known may return a view, and where
the analysis cannot tell, it names a reader all the same.
"""

from gradrepair.analysis.aliases._questions import Copy, Question
from gradrepair.analysis.aliases._readers import Aliases, Reader, Seen, aliases_of

__all__ = ["Aliases", "Copy", "Question", "Reader", "Seen", "aliases_of"]
