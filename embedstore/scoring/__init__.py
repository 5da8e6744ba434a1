"""BLEU, ROUGE-L and CIDEr-D as the COCO evaluation defines them, without Java or torch."""
