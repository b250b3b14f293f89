# Sentiment: a small model answers when it is sure, and hands the other rows to one six times its size.
#
#   optimum-cli export onnx --task text-classification -m distilbert/distilbert-base-uncased-finetuned-sst-2-english sst2
#   optimum-cli export onnx --task text-classification -m facebook/bart-large-mnli mnli
#   troupe run cascade.yaml -i text="A joy from start to end." -i text="It is what it is."
inputs:
  text: string[batch]
steps:
  tokens: {tokenize: sst2, in: text}
  small: {model: sst2/model.onnx, in: tokens}
  guess: {labels: sst2, in: small.logits}

  # These three run only on the rows that "final" takes. The large model judges whether the text
  # contradicts the claim (its class 0) or entails it (its class 2).
  claim: {tokenize: mnli, in: {text: text, pair: "'This review is positive.'"}}
  large: {model: mnli/model.onnx, in: claim}
  verdict: {op: Gather, with: {axis: 1}, in: [large.logits, [0, 2]]}
  final: {labels: [NEGATIVE, POSITIVE], in: verdict, when: guess.score < 0.99, else: guess}
outputs:
  label: final.label
  score: final.score
  first_score: guess.score
