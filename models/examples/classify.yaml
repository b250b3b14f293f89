# The likeliest ImageNet class. detect.yaml runs it on each box.
#
#   optimum-cli export onnx --task image-classification -m microsoft/resnet-50 resnet-50
#   troupe run classify.yaml -i photo=@photo.jpg
inputs:
  photo: bytes[batch]
steps:
  pixels: {image: resnet-50, in: photo}
  net: {model: resnet-50/model.onnx, in: pixels}
  best: {labels: resnet-50, in: net.logits}
outputs:
  label: best.label
  score: best.score
