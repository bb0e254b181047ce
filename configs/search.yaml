# distill run --config configs/search.yaml
# Cost: about 10 minutes on one core; add --dry-run for this machine's estimate.
#
# SciFact (Wadden et al., 2020), a sentence for each document, in $CLINSIM_DATA/search/scifact.
format: 1
trained_teacher: cross-encoder/ms-marco-MiniLM-L6-v2
search: scifact
effort: quick
prune: 2
out: reports/search
