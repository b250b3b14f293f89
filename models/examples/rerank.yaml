# Scores how well each document answers one query, from 0 to 1.
#
#   optimum-cli export onnx --task text-classification -m cross-encoder/ms-marco-MiniLM-L6-v2 rerank
#   troupe run rerank.yaml -i query="Who wrote Emma?" -i documents="Austen wrote Emma." -i documents="It rained."
inputs:
  query: string
  documents: string[batch]
steps:
  pairs: {tokenize: rerank, in: {text: query, pair: documents}}
  encoder: {model: rerank/model.onnx, in: pairs}
  relevance: {labels: rerank, in: encoder.logits}
outputs:
  score: relevance.score
