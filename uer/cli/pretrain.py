from uer.pretraining import pretrain, pretrain_sections

sections = pretrain_sections
run = pretrain
