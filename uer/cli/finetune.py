from uer.finetuning import finetune, finetune_sections

sections = finetune_sections
run = finetune
