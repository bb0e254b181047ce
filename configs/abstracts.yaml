# distill run --config configs/abstracts.yaml
# Cost: about 35 minutes on one core; add --dry-run for this machine's estimate.
#
# SciFact (Wadden et al., 2020), an abstract for each document, in $CLINSIM_DATA/search/scifact-abstracts.
format: 1
trained_teacher: cross-encoder/ms-marco-MiniLM-L6-v2
search: scifact-abstracts
effort: quick
settings:
  search:
    max_queries: 1000  # every judged query: BM25 is strong here, and quick effort's 200 cannot show a gain over it
    long_test_queries: 1000
    full_depth_tokens: 1500000
out: reports/abstracts
