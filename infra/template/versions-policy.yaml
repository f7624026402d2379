- Effect: Allow
  Action: secretsmanager:DescribeSecret
  Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:podless/${AWS::StackName}/values/*
- !If
  - HasValuesPrefixes
  - Effect: Allow
    Action: secretsmanager:DescribeSecret
    Resource: !Split
      - ","
      - !Join ["", ["arn:*:secretsmanager:*:*:secret:", !Join ["*,arn:*:secretsmanager:*:*:secret:", !Split [",", !Ref ValuesPrefixes]], "*"]]
  - !Ref AWS::NoValue
# This action cannot be limited to some parameters, and gives no value.
- Effect: Allow
  Action: ssm:DescribeParameters
  Resource: "*"
