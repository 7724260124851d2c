"""BibTeX entries that several methods share."""

MADRY = """@inproceedings{madry2018towards,
  title = {Towards Deep Learning Models Resistant to Adversarial Attacks},
  author = {Madry, Aleksander and Makelov, Aleksandar and Schmidt, Ludwig
            and Tsipras, Dimitris and Vladu, Adrian},
  booktitle = {International Conference on Learning Representations},
  year = {2018}
}"""

DVERGE = """@inproceedings{yang2020dverge,
  title = {{DVERGE}: Diversifying Vulnerabilities for Enhanced Robust Generation of Ensembles},
  author = {Yang, Huanrui and Zhang, Jingyang and Dong, Hongliang and Inkawhich, Nathan
            and Gardner, Andrew and Touchet, Andrew and Wilkes, Wesley and Berry, Heath
            and Li, Hai},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2020}
}"""

YU = """@inproceedings{yu2022mora,
  title = {{MORA}: Improving Ensemble Robustness Evaluation with Model-Reweighing Attack},
  author = {Yu, Yunrui and Gao, Xitong and Xu, Cheng-Zhong},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2022}
}"""
