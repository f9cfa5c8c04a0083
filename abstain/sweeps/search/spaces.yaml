# What a search varies for each built-in method, besides the learning rate. A method that is not
# here has nothing more. The slope alpha of MCS and ACS stays at its calibrated value.
mcs:
  method.psi: hinge,logistic
  method.floor: 0..1
acs:
  method.phi: hinge,logistic
  method.psi: hinge,logistic
cs:
  method.phi: hinge,logistic
margin:
  method.phi: hinge,logistic
cost_sensitive:
  method.phi: hinge,logistic
mao_single:
  method.alpha: log:0.25..4
cao_gce:
  method.power: 0.1..1
gamblers:
  method.payoff: log:1.1..10  # of which a search draws only those below the number of classes
selectivenet:
  method.coverage: 0.5..1
sat:
  method.momentum: 0.8..0.99
defer_softmax:
  method.alpha: 0..2
