"""TextAttack's classes, adapted. Importing this package imports TextAttack, which takes seconds."""

from evaluators.attacks.parts.quiet_import import import_textattack

import_textattack()
