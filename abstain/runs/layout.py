"""The names in a run folder, and the version of its format.

`OUTPUTS` holds, for each row, its `index`, `target`, `scores`, `acceptance` and `answer`. The
indices of a separate test set follow those of the other rows, and an ensemble's validation outputs
are out-of-fold. The following arrays are there only where they apply.

- `log_probabilities`: those of a method that estimates probabilities.
- `posterior`: the true class probabilities of synthetic data.
- `repeat`: which rows are copies of each other.
- `group`, `sampling_weight`: how the rows were sampled, if not simply at random.
- `uncalibrated`: another model's log-probabilities.
- `amounts`: the columns on which the prices depend.
- `expert`: the expert's answer.
- `weights`, `source_row`: for positive and unlabelled data.

`METRICS` has a row for each completed epoch, with its `epoch` (counted from 1 through all stages),
`stage` and `lr`. After both `train_` and `val_` come `surrogate_loss`, `abstention_loss`,
`misclassification_error`, `rejection_ratio`, `error_without_abstention` and the method's own terms.
The `train_` figures are gathered during the epoch, on augmented inputs. `surrogate_loss` never
includes the mend's term. An ensemble's rows are means over its networks, before they are blended.
"""

FORMAT = 2

LOCK = ".lock"
RUN = "run.json"
CONFIG = "config.yaml"  # without the defaults of torch's and Lightning's own classes
SPLIT = "split.safetensors"  # the row numbers of `train`, `val`, `test` and each fold
EDITS = "edits.json"  # the accepted edits of the user's source files
METRICS = "metrics.csv"
CHECKPOINT = "checkpoints/stage{stage}/last.ckpt"
MODEL = "model/model.json"
WEIGHTS = "model/weights.safetensors"
POLICY = "model/policy.json"
POLICY_ARRAYS = "model/policy.safetensors"
OUTPUTS = "outputs/{split}.safetensors"
UNLABELLED = "outputs/unlabelled.safetensors"
SEEN = "outputs/seen.safetensors"  # a 64-bit hash of each training sample
THUMBNAILS = "outputs/thumbnails.json"  # the texts or images for `report --samples`
REFERENCE = "outputs/reference.json"  # a histogram of each column of a table
DATA = "data"  # the tables that an update has trained on
MONITOR = "monitor"
CERTIFICATE = "certificates/{number}.json"
SHIFT = "shifts/{name}.json"
SHIFT_OUTPUTS = "shifts/{name}.safetensors"
EXPORT = "export/{name}.onnx"
ENSEMBLES = "ensembles"  # in a sweep's folder
RESULT = "result.json"
