# distill run --config configs/abstracts.yaml
# Cost: about 25 minutes on one core; add --dry-run for this machine's estimate.
#
# SciFact (Wadden et al., 2020), an abstract for each document, in $CLINSIM_DATA/search/scifact-abstracts.
format: 1
trained_teacher: cross-encoder/ms-marco-MiniLM-L6-v2
search: scifact-abstracts
effort: quick
settings:
  search:  # these measure more of test than quick effort would. They change no model and no choice.
    long_test_queries: 200
    full_depth_tokens: 1500000
out: reports/abstracts
