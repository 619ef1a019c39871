data {
  int N;
  array[N] int counts;
}
parameters {
  real<lower=0> rate;
}
model {
  rate ~ gamma(2, 1);
  counts ~ poisson(rate);
}
generated quantities {
  int tomorrow = poisson_rng(rate);
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = poisson_lpmf(counts[n] | rate);
}
