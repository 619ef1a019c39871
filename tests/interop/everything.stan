// Independent parts, each with a known posterior and evidence.
data {
  int N;
  vector[N] y;
  array[2] vector[3] centre;
}
parameters {
  real mu;
  real<lower=0> rate;
  array[2] vector[3] grid;
  simplex[3] share;
  real angle;
}
transformed parameters {
  real wait = 1 / rate;
}
model {
  if (mu > 4) reject("mu is too large");
  mu ~ normal(0, 1);
  y ~ normal(mu, 1);
  rate ~ gamma(3, 2);
  for (i in 1:2) grid[i] ~ normal(centre[i], 1);
  share ~ dirichlet([4, 6, 10]');
  angle ~ von_mises(3, 8);
}
generated quantities {
  matrix[2, 3] table = [grid[1]', grid[2]'];
  real y_new = normal_rng(mu, 1);
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | mu, 1);
}
