# The three likeliest ImageNet classes, by the mean of two ResNets that run side by side.
#
#   optimum-cli export onnx --task image-classification -m microsoft/resnet-18 resnet-18
#   optimum-cli export onnx --task image-classification -m microsoft/resnet-50 resnet-50
#   troupe run resnets.yaml -i photo=@photo.jpg
inputs:
  photo: bytes[batch]
steps:
  pixels: {image: resnet-50, in: photo}
  both: {ensemble: [resnet-18/model.onnx, resnet-50/model.onnx], combine: mean, in: pixels}
  best: {labels: resnet-50, top: 3, in: both.logits}
outputs:
  labels: best.label
  scores: best.score
