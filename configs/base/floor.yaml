# MCS with the paper's hinges, which learns from scratch with no term that its theorem does not cover.
for_method:
  mcs:
    method: {floor: 1, soft_margin: 0.8}
    model: {rejector: scores}
    mend: {enabled: false}
