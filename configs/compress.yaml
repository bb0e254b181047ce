# distill compress cross-encoder/ms-marco-MiniLM-L6-v2 --config configs/compress.yaml
# Cost: under 10 minutes on one core; add --dry-run for this machine's estimate.
#
# SciFact (Wadden et al., 2020), a sentence for each document, in $CLINSIM_DATA/search/scifact. No settings are changed.
format: 1
compress: true
trained_teacher: cross-encoder/ms-marco-MiniLM-L6-v2
search: scifact
out: reports/compress
