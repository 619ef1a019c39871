data {
  int rows;
  int columns;
  matrix[rows, columns] x;
  array[rows] int y;
}
parameters {
  vector[columns] beta;
}
model {
  beta ~ std_normal();
  y ~ bernoulli_logit_glm(x, 0, beta);
}
