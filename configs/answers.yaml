# A language model's answers: add --data.path FILE --data.correct COLUMN --data.signals A,B, and a cost.
# For a chain of models, give --data.models FILE in the place of those columns. Nothing trains.
data: answers
