# MCS and ACS that learn from scratch with nothing added to the loss: a logistic takes the place of
# the hinge that would cut off the predictor's gradient wherever the rejector refuses.
for_method:
  mcs:
    method: {psi: logistic}
    model: {rejector: scores}
  acs:
    method: {phi: logistic, psi: logistic}
    model: {rejector: scores}
