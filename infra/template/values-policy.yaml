# A template can put only fixed text between the items of a list, so the ARNs of ValuesPrefixes name no account.
- Effect: Allow
  Action: secretsmanager:GetSecretValue
  Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:podless/${AWS::StackName}/values/*
- !If
  - HasValuesPrefixes
  - Effect: Allow
    Action: secretsmanager:GetSecretValue
    Resource: !Split
      - ","
      - !Join ["", ["arn:*:secretsmanager:*:*:secret:", !Join ["*,arn:*:secretsmanager:*:*:secret:", !Split [",", !Ref ValuesPrefixes]], "*"]]
  - !Ref AWS::NoValue
- Effect: Allow
  Action: ssm:GetParameter
  Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/podless/${AWS::StackName}/values/*
- !If
  - HasValuesPrefixes
  - Effect: Allow
    Action: ssm:GetParameter
    Resource: !Split
      - ","
      - !Join ["", ["arn:*:ssm:*:*:parameter/", !Join ["*,arn:*:ssm:*:*:parameter/", !Split [",", !Ref ValuesPrefixes]], "*"]]
  - !Ref AWS::NoValue
# A secret or a parameter may be under a key of the customer's own.
- Effect: Allow
  Action: kms:Decrypt
  Resource: "*"
  Condition:
    StringLike:
      kms:ViaService: [secretsmanager.*, ssm.*]
