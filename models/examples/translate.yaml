# English to German, by a beam search over the joint scores of two models.
#
#   optimum-cli export onnx --task text2text-generation-with-past -m google-t5/t5-small t5-small
#   optimum-cli export onnx --task text2text-generation-with-past -m google/flan-t5-small flan-t5-small
#   troupe run translate.yaml -i text="The house is wonderful."
inputs:
  text: string[batch]
steps:
  tokens: {tokenize: t5-small, prefix: "translate English to German: ", in: text}
  beams: {generate: [t5-small, flan-t5-small], beam: 4, max_new_tokens: 64, in: tokens}
  words: {detokenize: t5-small, in: beams.tokens}
outputs:
  translation: words
  score: beams.scores
