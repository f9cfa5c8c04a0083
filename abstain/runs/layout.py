"""The names in a run folder, and the version of its format."""

FORMAT = 2

LOCK = ".lock"
RUN = "run.json"
CONFIG = "config.yaml"
SPLIT = "split.safetensors"
EDITS = "edits.json"  # the accepted edits of the user's source files
METRICS = "metrics.csv"
CHECKPOINT = "checkpoints/stage{stage}/last.ckpt"
MODEL = "model/model.json"
WEIGHTS = "model/weights.safetensors"
POLICY = "model/policy.json"
POLICY_ARRAYS = "model/policy.safetensors"
OUTPUTS = "outputs/{split}.safetensors"
UNLABELLED = "outputs/unlabelled.safetensors"
SEEN = "outputs/seen.safetensors"
THUMBNAILS = "outputs/thumbnails.json"
REFERENCE = "outputs/reference.json"
DATA = "data"  # the tables that an update has trained on
MONITOR = "monitor"
CERTIFICATE = "certificates/{number}.json"
SHIFT = "shifts/{name}.json"
SHIFT_OUTPUTS = "shifts/{name}.safetensors"
EXPORT = "export/{name}.onnx"
ENSEMBLES = "ensembles"  # in a sweep's folder
RESULT = "result.json"
