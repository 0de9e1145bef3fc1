"""Whatever gives action probabilities for a batch.

- `base`, `distributions`: the interface, the simple policies, and what a policy returns. Start here.
- `specs`: from what the user typed or passed to a policy. It imports the modules below only when they are needed.
- `arrays`, `joined`: decisions made elsewhere, in memory or in a second table.
- `user_policies`, `user_models`, `categories`: the user's own functions and scikit-learn models.
- `effects`: fitted EconML and causalml models.
- `learned`, `models`, `partitions`: what `learn` finds. `rules` and `sql_conditions` write trees and tables as text.
- `trees`, `boosters`, `preprocessing`: the trees and pipelines of other libraries, as plain arrays.
- `trained`, `file_format`: a learned policy as the user gets it, and its file.
- `contexts`, `predictor`: a table with no actions yet, and the draws of any policy on it.
- `fingerprint`, `sketch`, `shift`: whether a table holds the training rows, or values unlike theirs.
"""
