"""Fit a Bambi model, and let Bambi predict from the draws."""

import bambi as bmb
import numpy as np
import pandas as pd

import anygauss as ag

rng = np.random.default_rng(0)
pigs = pd.DataFrame({"week": rng.uniform(1, 12, 100)})
pigs["weight"] = rng.normal(16 + 7 * pigs["week"], 3)

model = bmb.Model("weight ~ week", pigs)
post = ag.fit(*ag.interop.from_bambi(model), rng=0)
print(post)

data = post.to_arviz()
model.predict(data, data=pd.DataFrame({"week": [1, 12]}))
weights = data.posterior["mu"].mean(("chain", "draw")).values
print(f"expected weights in weeks 1 and 12: {weights.round(1)}")
