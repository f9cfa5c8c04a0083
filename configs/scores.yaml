# Another model's scores: add --data.path FILE --data.target COLUMN --data.scores PREFIX, and a cost.
# Nothing trains. They are calibrated on a part of the rows, and tested on the rest.
data: scores
