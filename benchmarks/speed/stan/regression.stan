data {
  int rows;
  int columns;
  matrix[rows, columns] x;
  vector[rows] y;
}
parameters {
  vector[columns] beta;
  real log_sigma;
}
model {
  real sigma = exp(log_sigma);
  beta ~ normal(0, sigma);
  y ~ normal_id_glm(x, 0, beta, sigma);
}
