# Three small classifiers read a picture of one handwritten digit, dark on white.
#
#   troupe run ensemble.yaml -i picture=@2.png
inputs:
  picture: bytes[batch]
steps:
  # The models take 8x8 cells of ink, from 0 for white to 16 for black.
  pixels: {image: plain, grey: true, size: [8, 8], resample: box, mean: 1, std: -0.0625, in: picture}
  ink: {op: Squeeze, in: [pixels, [1]]}
  vote: {ensemble: [model.onnx, mlp.onnx, linear.onnx], combine: mean, in: ink}
  best: {labels: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], activation: none, in: vote.probabilities}
outputs:
  convolutional: vote.1.digit
  perceptron: vote.2.digit
  linear: vote.3.digit
  joint: best.class
  confidence: best.score
