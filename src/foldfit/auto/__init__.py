"""From a table to a fitted model, in this order.

options, roles       what was asked, and of which columns
deciding, schema     what each column is, and how it becomes numbers
preparing, dataset   the usable rows as one matrix, with `checks` for warnings
families/            the candidates, each tuned by cross-validation
contest              their leaderboard, and the choice or blend
training             an honest test of that whole procedure, then the refit
streaming/           the same for tables that do not fit in memory
summary, explain     what is said of the model
fitted, model_file   the result, and how it is saved
applying             predicting and scoring new tables
study                one setting's whole range, for teaching
"""
