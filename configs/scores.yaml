# Another model's scores: add --data.path FILE --data.target COLUMN --data.scores PREFIX, and a cost.
# Nothing trains. The scores are calibrated on half of the rows, and tested on the other half.
data: scores
