data {
  int dim;
  real correlation;
  vector[dim] location;
  vector[dim] spread;
}
parameters {
  vector[dim] theta;
}
model {
  vector[dim] z = (theta - location) ./ spread;
  z[1] ~ std_normal();
  tail(z, dim - 1) ~ normal(correlation * head(z, dim - 1),
                            sqrt(1 - square(correlation)));
}
