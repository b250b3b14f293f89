# Finds objects, cuts each one out, and names its kind more closely.
#
#   optimum-cli export onnx --task object-detection -m facebook/detr-resnet-50 detr
#   optimum-cli export onnx --task image-classification -m microsoft/resnet-50 resnet-50
#   troupe run detect.yaml -i photo=@photo.jpg
inputs:
  photo: bytes[batch]
steps:
  pixels: {image: detr, in: photo}
  net: {model: detr/model.onnx, in: pixels}
  found: {detect: detr, threshold: 0.9, in: {raw: net, image: photo}}
  crops: {crop: found, in: photo}
  kinds: {model: classify.yaml, each: crops}
outputs:
  boxes: found.boxes
  object: found.label
  kind: kinds.label
  photo_index: found.row
